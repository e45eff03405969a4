from .ratings import Ratings as Ratings
from .ratings import read_ratings as read_ratings
from .results import to_csv as to_csv
from .results import to_json as to_json
from .tables import Table as Table
from .tables import read_table as read_table

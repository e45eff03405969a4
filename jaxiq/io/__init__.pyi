from .results import to_csv as to_csv
from .results import to_json as to_json

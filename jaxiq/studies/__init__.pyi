from .image_sets import ImageSet as ImageSet
from .observation import Observation as Observation
from .observation import observe_images as observe_images
from .reader_study import report_ratings as report_ratings
from .repeats import noise_study as noise_study

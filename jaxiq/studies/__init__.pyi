from .reader_study import report_ratings as report_ratings

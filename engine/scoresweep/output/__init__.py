"""Results on their way to files and streams. Only `tables` and `text_formats` import polars."""

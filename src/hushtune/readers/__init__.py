"""Reading rows from any source and file format. It knows no pipeline."""

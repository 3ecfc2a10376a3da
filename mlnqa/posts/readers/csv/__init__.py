"""CSV and TSV input: layout detection, row parsing and the table reader."""

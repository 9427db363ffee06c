"""The campaign file: one module for each group of tables, joined in `campaign`."""

"""What a person touches: the command line, figures and the web page."""

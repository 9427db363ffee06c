"""The operator's web page, built with Dash. It only reads the campaign; every action goes through `steering`."""

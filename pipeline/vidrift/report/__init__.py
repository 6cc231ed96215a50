"""Tables, plots and the HTML pages. Thumbnails are passed in, so nothing here decodes video."""

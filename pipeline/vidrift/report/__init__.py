"""Tables, plots and the HTML page. Thumbnails are passed in, so nothing here decodes video."""

from vidrift.report.page import write_report

__all__ = ["write_report"]

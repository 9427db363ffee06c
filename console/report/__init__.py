"""A campaign to take home: one self-contained HTML file, and its figures as PNG and SVG."""

from phasescout.console.report.writing import report_html, write_report

__all__ = ["report_html", "write_report"]

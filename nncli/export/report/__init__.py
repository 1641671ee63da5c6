"""This package writes `report.html`, an offline page about a run, with SVG and no script."""

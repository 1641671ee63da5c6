"""Writing `report.html`, one offline page about a run, with inline SVG and no script."""

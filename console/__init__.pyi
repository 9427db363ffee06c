from .figures import draw_map as draw_map
from .map_exports import boundary_lines as boundary_lines
from .map_exports import map_dataset as map_dataset
from .map_exports import write_map_table as write_map_table
from .report import write_report as write_report

"""From a map's points to shapes on a plane. The figures, the page and the exported boundaries all start here."""

"""Labels along long recordings: windows, timelines and their scores."""

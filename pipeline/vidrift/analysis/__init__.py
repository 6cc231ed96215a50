"""From timelines and a design table to time budgets, differences and agreement. No torch."""

from vidrift.analysis.api import agreement, analyze

__all__ = ["agreement", "analyze"]

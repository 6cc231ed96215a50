"""Interactive labelling in a local web page, with a model that is retrained after each edit."""

from vidrift.annotation.api import annotate, open_session
from vidrift.annotation.session import AnnotationSession

__all__ = ["AnnotationSession", "annotate", "open_session"]

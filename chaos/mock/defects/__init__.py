"""Defects to plant. Each registers itself when its module is imported."""

from chaos.mock.defects.registry import DEFECTS, Planted, Trigger, catalogue
from chaos.util.registry import import_every_module

__all__ = ["DEFECTS", "Planted", "Trigger", "catalogue"]

import_every_module(__name__)

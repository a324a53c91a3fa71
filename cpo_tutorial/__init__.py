"""Concept Preference Optimization (Penaloza et al., 2025), and the models that it trains."""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, so that a loss needs only torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

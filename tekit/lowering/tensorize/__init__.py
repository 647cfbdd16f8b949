"""Tensorize: compare a stage's inner loops with an intrinsic (`matcher`), then use it (`emit`) or say why not."""

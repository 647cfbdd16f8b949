"""Solutions to lesson 13."""


def small_space(cfg, s, A, B):
    # Rows that lie a power of two apart compete for a few places in the cache, so that side of the tile is short.
    cfg.define_knob("rows", [4, 8])
    cfg.define_knob("columns", [1, 2, 4, 8])
    s[B].tile(*B.op.axis, cfg["rows"].val, cfg["columns"].val)


def own_search(cost, sides):
    # Coordinate descent: start in the middle, and find the best side for each knob in turn.
    best = (6, 6, 6)
    for knob in range(3):
        best = min([(*best[:knob], side, *best[knob + 1 :]) for side in sides], key=cost)
    return best

"""Solutions to lesson 16."""


def once_each(s, image, toned, streak):
    s[toned].compute_at(s[streak], streak.op.axis[0])
    s[toned].store_root()


def four_cores(s, image, toned, streak):
    strips, y = s[streak].split(streak.op.axis[0], nparts=4)
    s[streak].parallel(strips)
    s[toned].store_at(s[streak], strips)
    s[toned].compute_at(s[streak], y)


def the_detail(s, image, toned, small, large, detail):
    s[large].compute_inline()
    for stage in s[toned], s[small]:
        stage.compute_at(s[detail], detail.op.axis[0])
        stage.store_root()

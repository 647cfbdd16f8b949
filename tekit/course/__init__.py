"""What the lessons share: exercises that grade themselves, the photograph, and a few pictures.

    strips = course.Exercise("Strips", blur, shapes=[(64, 48)], goals=[course.at_most("recomputed", 0)])
    strips.check(answer)      # a verdict, for a notebook
    strips.require(answer)    # an assertion, for pytest or nbgrader

The course's own exercises are in `tekit.course.exercises`, one module a lesson.
"""

from tekit.course.attempts import AnswerError, Attempt, choice, definition, intrinsic, pass_over, schedule
from tekit.course.devices import gpu_target
from tekit.course.diagrams import show_bars, show_groups, show_tile
from tekit.course.exercise import Exercise
from tekit.course.goals import Goal, at_least, at_most, must
from tekit.course.grids import show_order, show_work
from tekit.course.hints import called, held, nested, unless
from tekit.course.pictures import photograph, show_figure, show_images
from tekit.course.studio import explore_photograph
from tekit.course.tables import show_tables
from tekit.course.timing import seconds
from tekit.course.verdicts import Verdict

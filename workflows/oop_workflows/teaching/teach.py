"""From a course to a weights file's content."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from oop_kernels.weights import Fit
from oop_workflows.labelled.calibration import RAW_SCORES
from oop_workflows.labelled.coverage import FEW_OBJECTS
from oop_workflows.teaching.course import Course
from oop_workflows.teaching.from_examples import learn_from_examples
from oop_workflows.teaching.from_labels import learn_from_labels
from oop_workflows.teaching.report import Teaching


def teach(course: Course, plain: Fit, examples: bool) -> Teaching:
    """Add a head to a fit that has none. With `examples`, the course's labels are only some of the objects."""
    counts = np.bincount(np.concatenate([image.classes for image in course.images]))
    objects = dict(zip(course.classes, counts.tolist(), strict=True))
    images = course.images_with_objects
    # More threads would cost more CPU time than they save, and could round differently.
    with threadpool_limits(1):
        if examples:
            fit = replace(
                plain, head=learn_from_examples(course).to_json(), extras={"calibration": RAW_SCORES.tolist()}
            )
            note = "Examples cannot tell false boxes from unmarked objects, so there is no AP. Check with `oop show`."
            return Teaching(fit, images, objects, None, None, (note,))
        head, calibration, before, after, folds = learn_from_labels(course)
    if folds:
        parts = "strips of the image" if folds.are_strips else "groups of images"
        notes = [f"Cross-validation over {folds.count} {parts} gives the head {head.trust:.0%} of each score."]
        if not head.trust:
            notes.append("It found the objects no better than the default, so it only names them. Label more images.")
        if counts.sum() < FEW_OBJECTS:
            notes.append("So few objects make these figures noisy.")
    else:
        notes = ["One object cannot be cross-validated, so the threshold is a guess."]
    fit = replace(plain, head=head.to_json(), extras={"calibration": calibration.astype(float).round(7).tolist()})
    return Teaching(fit, images, objects, before, after, tuple(notes))

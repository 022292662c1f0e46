import unicodedata

import pytest

from oop_kernels.errors import OopError
from oop_workflows.truth import pair
from oop_workflows.truth.builder import TruthBuilder


def paired(labels, images, root="/data", folder=""):
    """The label of each image, or None. A label is a name, or a name and the one that its file mentions."""
    builder = TruthBuilder()
    for number, label in enumerate(labels):
        name, alias = (label, "") if isinstance(label, str) else label
        builder.add_image(name, f"labels-{number}.xml", alias=alias)
    pairing = pair(builder.build("test", folder=folder), images, [f"{root}/{image}" for image in images])
    assert sorted([*pairing.labels, *pairing.absent]) == list(range(len(labels)))
    assert sorted([*pairing.images, *pairing.unlabelled]) == list(range(len(images)))
    found = dict(zip(pairing.images, pairing.labels, strict=True))
    return [found.get(image) for image in range(len(images))]


@pytest.mark.parametrize(
    ("labels", "images", "expected"),
    [
        (["b/1.jpg", "a/1.jpg"], ["a/1.jpg", "b/1.jpg"], [1, 0]),
        (["1.jpg"], ["sub/1.jpg", "1.jpg"], [None, 0]),
        (["1.png"], ["a/1.jpg", "b/1.png"], [None, 0]),
        (["1.png", "2"], ["x.tar/1.jpg", "x.tar/2.JPG", "x.tar/3.jpg"], [0, 1, None]),
        (["p.rf.9e", "p.rf.10"], ["p.rf.10.jpg", "p.rf.9e.jpg"], [1, 0]),
        (["D:\\photos\\b\\1.jpg"], ["a/1.jpg", "b/1.jpg"], [None, 0]),
        (["train/labels/1", "val/labels/1"], ["val/images/1.jpg", "train/images/1.jpg"], [1, 0]),
        ([unicodedata.normalize("NFD", "é.jpg")], ["é.jpg"], [0]),
        # Folder a has its own labels, so its second frame is not another sequence's.
        (["a/1", "a/2", "b/3"], ["a/1.jpg", "a/3.jpg", "c/2.jpg"], [0, None, None]),
        ([("1", "old.jpg"), ("2", "old.jpg"), ("label-3", "3.jpg")], ["1.jpg", "2.jpg", "3.jpg"], [0, 1, 2]),
        (["1.jpg", ("2", "1.jpg")], ["1.jpg", "2.jpg"], [0, 1]),
        # The second label is of another split, though its name is the image's.
        (["test/1", "val/2"], ["test/1.jpg", "train/2.jpg"], [0, None]),
    ],
)
def test_labels_find_images_by_path_then_name_then_stem(labels, images, expected):
    assert paired(labels, images) == expected


def test_folders_above_either_root_tell_equal_names_apart():
    assert paired(["train/1", "val/1"], ["1.jpg"], root="/data/images/val") == [1]
    assert paired(["1"], ["train/1.jpg", "val/1.jpg"], folder="/data/labels/val") == [None, 0]


@pytest.mark.parametrize(
    ("labels", "images", "cause"),
    [
        (["1.jpg"], ["a/1.jpg", "b/1.jpg"], "could be a/1.jpg or b/1.jpg"),
        (["1"], ["1.jpg", "1.png"], "could be 1.jpg or 1.png"),
        (["a/1", "b/1"], ["1.jpg"], "fits two sets of labels"),
        (["1.jpg", ("copy", "1.jpg")], ["1.jpg"], "fits two sets of labels"),
        ([("1", "2.jpg")], ["1.jpg", "2.jpg"], "named after 1.jpg but says that it labels 2.jpg"),
    ],
)
def test_an_ambiguous_match_names_the_file(labels, images, cause):
    with pytest.raises(OopError, match=cause) as raised:
        paired(labels, images)
    assert "labels-0.xml" in str(raised.value)


@pytest.mark.parametrize(
    ("folder", "root"),
    [("/d/val/labels", "/d/train/images"), ("/d/labels/test", "/e/train2017"), ("/d/valid/s/labels", "/d/Train/s")],
)
def test_one_splits_labels_do_not_pair_with_anothers_images(folder, root):
    with pytest.raises(OopError, match="different splits"):
        paired(["1"], ["1.jpg"], root=root, folder=folder)


@pytest.mark.parametrize(
    ("folder", "root"),
    [
        ("/d/valid/labels", "/d/val2017"),
        ("/d/trainval/labels", "/d/val/images"),
        ("/test/d/labels", "/test/d/train/images"),
        ("/test/mine/labels", "/train/images"),
    ],
)
def test_other_differences_between_folders_do_not_matter(folder, root):
    assert paired(["1"], ["1.jpg"], root=root, folder=folder) == [0]

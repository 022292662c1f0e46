"""`oop train`; and what makes the shipped edge `forest` and `int8_twin`. All need the `train` extra.

`train` follows the data through the other modules: `image_sets` and `set_loading` find the images, `training_photos`
cuts them up, `labelling` and `teacher` complete their labels, `augmentation` and `view_targets` make batches,
`model_training`, `training_loop` and `losses` train the `network` above its `frozen_backbone`, `onnx_export` makes the
model file, `oop_workflows.teaching` adds its head, and `held_out` judges it.
"""

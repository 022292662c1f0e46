"""What `oop fit` adds to the `learned` preset: a head that corrects each box's score and geometry, and names it."""

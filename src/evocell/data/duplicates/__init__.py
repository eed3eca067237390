"""Detection of copies and video frames, which must not be divided between splits.

1. `layouts` and `neighbors` propose pairs of similar images, and `naming` pairs of related names.
2. `alignment` measures how much fine detail the two images of a pair share.
3. `content_links` and `name_links` accept the pairs that stand out from the rest of the data set.
4. `groups` joins the accepted pairs into groups.

`signatures` is the compact test with which a model recognizes its training images.
"""

"""What both hosts share: a negative's way through the blocks, and the check that it acted. It imports torch alone."""

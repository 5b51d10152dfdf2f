"""Images, the back ends that run them, the lasting shell and the grader.

All of it can be imported on any system, so that what needs no sandbox works there. Using it takes Linux.
"""

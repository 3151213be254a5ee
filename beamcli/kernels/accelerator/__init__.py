"""A quicker pipeline for Numba, which compiles a policy in about a third of the time.

beamcli works without this package. It is not imported on an untested release of Numba, or with
BEAMCLI_ACCELERATOR=0. It asks nothing of the code that it compiles, and it treats a user's code
and beamcli's alike. Each shortcut is taken only where it cannot change what the code does.
"""

"""The back end for Apple GPUs. It calls Metal through PyObjC, and gives Apple's compiler the user's source."""

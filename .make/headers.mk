# A header that no longer exists may still be named by an object's list of dependencies.
src/%.h: ;

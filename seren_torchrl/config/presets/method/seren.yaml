# The default. The recipes are written for it, so it changes nothing.
all: {}

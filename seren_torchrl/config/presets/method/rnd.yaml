# The base learner, with a bonus from random network distillation.
extends: base
all: {uncertainty: rnd, bonus: 0.01}

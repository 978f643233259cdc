# One agent that learns from the task's reward plus a multiple of the recipe's uncertainty.
extends: ensemble
all: {bonus: 0.01}
continuous: {bonus: 0.1}

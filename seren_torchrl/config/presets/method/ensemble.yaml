# The base learner's exploration, with SEREN's ensemble.
all: {gate: none, repeat_actions: false}
discrete:
  exploiter: {epsilon: 0.05, epsilon_frames: 5000}
minigrid:
  exploiter: {epsilon: 0.2}
atari:
  exploiter: {epsilon: 0.01}

# The base learner with its standard exploration and critics, and the recipe's networks and updates.
all:
  gate: none
  repeat_actions: false
  exploiter: {mask_probability: 0, prior_scale: 0}
discrete:
  exploiter: {members: 1, epsilon: 0.05, epsilon_frames: 5000}
continuous:
  exploiter: {members: 2, pessimistic_actor: true}
minigrid:
  exploiter: {epsilon: 0.2}
# DrQ(ε)'s schedule and optimizer.
atari:
  exploiter: {epsilon: 0.01, adam_eps: 1.5e-4}

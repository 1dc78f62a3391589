format: 1
name: best
description: 'The winner of a sweep (trial 3): 0.7450 on its search cases, 0.6953 held out.'
steps:
  - threshold: {level: 0.55}
  - anisotropic_closing: {z_radius: 1, plane_radius: 1}

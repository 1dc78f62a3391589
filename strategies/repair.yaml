format: 1
strategies:
  default:
    description: Trace each sheet, redraw it alone as a smooth surface, and leave no tunnel and no cavity.
    steps:
      - refit_sheets
      - repair_tunnels

# Reads the INFO.csv of BUS-UCLM (Vallez et al., Scientific Data 12:242, 2025) as published, and
# grades each patient by their worst image.
# Use it as: --config bus-uclm-grades --data.source BUS-UCLM/INFO.csv
data:
  target:
    kind: ordinal
    order: [Normal, Benign, Malignant]
    normal: Normal
  sheet:
    image_folder: images
    case_pattern: "^([A-Z]{4})_"
    # All four images of CHCO are also in CHVI.
    same_patient:
      CHCO: CHVI

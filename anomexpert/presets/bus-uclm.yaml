# Reads the INFO.csv of BUS-UCLM (Vallez et al., Scientific Data 12:242, 2025) as published.
# Use it as: --config bus-uclm --data.source BUS-UCLM/INFO.csv
data:
  sheet:
    image_folder: images
    case_pattern: "^([A-Z]{4})_"
    rename_labels:
      Malignant: malignant
      Benign: not malignant
      Normal: not malignant
    label_precedence: [malignant, not malignant]
    # All four images of CHCO are also in CHVI.
    same_patient:
      CHCO: CHVI

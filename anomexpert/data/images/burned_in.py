"""Makes a patient's name unreadable on a page, where a DICOM file says that it is in the pixels."""

from pathlib import Path

import PIL.Image

from anomexpert.data.images import dicom
from anomexpert.data.images.readers import ImageReading, is_one_frame

# At this many pixels on the longer side, even a heading's letters are less than one pixel high.
_BLURRED_SIDE = 24
# Scanners write the name in a banner above the scan. A region that starts higher may hold it.
_LEAST_BANNER = 0.05


def has_burned_in_text(file: Path) -> bool:
    if is_one_frame(file) or not dicom.looks_like_dicom(file):
        return False
    return str(dicom.read_header(file).get("BurnedInAnnotation", "")).strip().upper() == "YES"


def without_text(picture: PIL.Image.Image, file: Path, reading: ImageReading) -> PIL.Image.Image:
    """A picture of this file, as `reading` gives it, blurred everywhere but in its scan region."""
    header = dicom.read_header(file)
    region = dicom.scan_region(header)
    if region and region[1] < _LEAST_BANNER * header.Rows:
        region = None
    if region and reading.crop_to_scan:
        return picture
    small = picture.copy()
    small.thumbnail((_BLURRED_SIDE, _BLURRED_SIDE), PIL.Image.Resampling.BOX)
    blurred = small.resize(picture.size, PIL.Image.Resampling.BICUBIC)
    # After a crop to the sector, the region's place in the picture is not known.
    if region and not reading.crop_to_sector:
        blurred.paste(picture.crop(region), region[:2])
    return blurred

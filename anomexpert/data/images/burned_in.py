"""Makes a patient's name unreadable on a page, where a DICOM file may have it in its pixels."""

import PIL.Image
import pydicom

from anomexpert.data.images import dicom
from anomexpert.data.images.readers import View

# At this many pixels on the longer side, even a heading's letters are less than one pixel high.
_BLURRED_SIDE = 24
# Scanners write the name in a banner above the scan. A region that starts higher may hold it.
_LEAST_BANNER = 0.05


def safe_region(header: pydicom.Dataset) -> dicom.Box | None:
    """The box outside of which a page blurs the file. None if nothing needs to be blurred.

    Most scanners burn the name in and leave the tag out, so only an explicit NO is trusted.
    """
    declared = str(header.get("BurnedInAnnotation") or "").strip().upper()
    if declared != "YES":
        return None if declared == "NO" else dicom.scan_region(header, clipped=True)
    region = dicom.scan_region(header)
    return region if region and region[1] >= _LEAST_BANNER * header.Rows else (0, 0, 0, 0)


def blurred_outside(picture: PIL.Image.Image, view: View, region: dicom.Box) -> PIL.Image.Image:
    """`picture` is the part `view` of its file, and `region` counts the file's pixels."""
    small = picture.copy()
    small.thumbnail((_BLURRED_SIDE, _BLURRED_SIDE), PIL.Image.Resampling.BOX)
    blurred = small.resize(picture.size, PIL.Image.Resampling.BICUBIC)
    left, top, right, bottom = region
    kept = (left - view.left, top - view.top, right - view.left, bottom - view.top)
    blurred.paste(picture.crop(kept), kept[:2])
    return blurred

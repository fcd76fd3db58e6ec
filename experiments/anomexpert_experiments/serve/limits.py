"""How much the server takes. The manual states each of these."""

MAX_FILE_BYTES = 1_000_000_000
MAX_EXAM_BYTES = 4_000_000_000
MAX_EXAM_FILES = 500
MAX_UPLOAD_FILES = 10_000
MAX_WAITING_EXAMS = 1000
MAX_ASSOCIATIONS = 10
MAX_HTTP_CONNECTIONS = 200
MAX_UPLOADS_AT_ONCE = 8
MAX_UPLOADS_A_MINUTE = 600
MAX_FIELD_BYTES = 200
IDLE_SECONDS = 60
# A scanner may keep its association open for a whole exam. This is added to the quiet time.
PAUSE_SECONDS = 1800
# New files are refused before the disk is full, so that those already taken can get their results.
RESERVED_BYTES = 200_000_000
# Past this, an exam is encoded when it is decided, and not as its images arrive.
MAX_BYTES_ENCODED_AHEAD = 500_000_000
MAX_REFUSALS_REMEMBERED = 10_000
MAX_REFUSALS_SHOWN = 50

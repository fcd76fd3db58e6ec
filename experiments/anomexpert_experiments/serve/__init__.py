"""`anomexpert serve`: exams arrive by DICOM or HTTP, and results leave as pages and DICOM.

    receiver, web → arrivals, uploads → queue → worker → results → sender

`exams` defines an exam's record, and `changes` every way in which it can change. Only `queue`
stores a change, and it has the exam decided anew if a result depends on it. Only `worker` runs the
model.
"""

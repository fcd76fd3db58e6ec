"""`anomexpert serve`: exams arrive by DICOM or HTTP, and results leave as pages and DICOM.

    receiver, web → arrivals → queue → worker → results → sender

Only `worker` uses the model, and only `queue` changes an exam's record.
"""

"""Finding and repairing wrong concept labels, with no true ones to go by."""

from cpo_tutorial.audit.data_sets import images_to_review, repair
from cpo_tutorial.audit.findings import Audit
from cpo_tutorial.audit.labels import audit_labels
from cpo_tutorial.audit.tables import TableAudit, audit_table

__all__ = ["Audit", "TableAudit", "audit_labels", "audit_table", "images_to_review", "repair"]

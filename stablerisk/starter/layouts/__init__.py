"""Layouts that need no reader of their own, only a column map. Each gives None for files that are not its own."""

from stablerisk.starter.layouts import mimic3, rif, synthea, tuva

LAYOUTS = (tuva.draft, rif.draft, synthea.draft, mimic3.draft)

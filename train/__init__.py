"""Models: task files, the teacher, labelling, selection, the student and its report."""

"""Reading, cutting and editing a GraphDef. Nothing here runs it."""

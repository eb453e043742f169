title: Data sets
data: [Cora, CiteSeer, PubMed, Wiki, Chameleon, Squirrel, Crocodile]
sizes:  # the paper's nodes, edges and features
  Cora: [2708, 10556, 1433]
  CiteSeer: [3327, 9104, 3703]
  PubMed: [19717, 88648, 500]
  Wiki: [2405, 17981, 4973]
  Chameleon: [2277, 62742, 3132]
  Squirrel: [5201, 396706, 3148]
  Crocodile: [11631, 341546, 13183]

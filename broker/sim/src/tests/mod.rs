mod groups;
mod sabotage;
mod seeds;

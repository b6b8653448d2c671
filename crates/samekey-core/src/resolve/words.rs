//! What is known of names, firms and streets before any data is seen. All of it is English or near it.

use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};

/// Each group starts with a given name, and goes on with its short forms.
const GIVEN: &str = "abigail abby,albert al bert,alexander alex sandy,alexandra alex sandra sasha,amanda mandy,\
    andrew andy drew,ann anne anna annie nancy,anthony tony,barbara barb,benjamin ben,catherine cathy kate katie,\
    charles charlie chuck,christine chris tina,christopher chris kit,cynthia cindy,daniel dan danny,david dave,\
    deborah debbie deb,donald don,dorothy dot dottie,edward ed eddie ted ned,elizabeth liz beth betty eliza lisa,\
    frances fran,francis frank,frederick fred,gerald gerry jerry,gregory greg,henry harry hank,jacob jake,\
    james jim jimmy jamie,jeffrey jeff geoffrey,jennifer jen jenny,jessica jess,john jack johnny,jonathan jon,\
    joseph joe joey,joshua josh,judith judy,katherine kathy kate katie,kenneth ken kenny,kimberly kim,lawrence larry,\
    margaret maggie meg peggy,mary molly polly,matthew matt,michael mike mick,nicholas nick,patricia pat patty trish,\
    patrick pat paddy,peter pete,philip phil,raymond ray,rebecca becky,richard rick dick rich,robert bob rob bobby,\
    ronald ron,samuel sam,sarah sally sara,stephen steve steven,susan sue susie,theodore ted theo,thomas tom tommy,\
    timothy tim,victoria vicky,william bill will billy liam,ahmed,ali,ana,carlos,emily,emma,george,hans,jane,jean,\
    jose,juan,laura,linda,luis,maria,marie,mark,mohammed,olivia,paul,pierre,wei";

/// Each group starts with the form that stands for the others.
const STREETS: &str = "st street str saint,rd road,ave avenue av,blvd boulevard,dr drive,ln lane,ct court,pl place,\
    sq square,hwy highway,pkwy parkway,cres crescent,cir circle circuit,ter terrace,way,rue,strasse";
const SHORTENED: &str = "n north,s south,e east,w west,ne northeast,nw northwest,se southeast,sw southwest,\
    1 1st first,2 2nd second,3 3rd third,4 4th fourth,5 5th fifth,mt mount,ft fort,intl international,natl national,\
    univ university,ctr center centre,assn association assoc,dept department,mfg manufacturing,bros brothers,\
    svc service services svcs,tech technology technologies,inst institute,grp group,sys systems";
const LEGAL_FORMS: &str = "inc incorporated llc ltd limited corp corporation co company plc gmbh ag sa sarl bv nv llp lp pty \
    srl spa oy ab kg";
const TRADES: &str = "group holdings bank university school institute hospital center centre services sons partners \
    association church foundation restaurant cafe hotel systems industries";
const FILLERS: &str = "the and of suite ste apt apartment unit floor fl no";
const TITLES: &str = "mr mrs ms miss mx dr prof sir phd md esq";
const BLANKS: &str = "n a,null,none,unknown,nil,tbd,not available,not applicable,not provided,missing";
const ROLES: &str = "noreply donotreply noemail nomail none unknown test na null nobody";

fn first_of_groups(groups: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    groups.split(',').flat_map(|group| group.split(' ').map(|word| (word, group.split(' ').next().unwrap_or(word))))
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

static FULL_FORMS: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let mut forms = HashMap::<&str, Vec<&str>>::default();
    first_of_groups(GIVEN).for_each(|(word, full)| forms.entry(word).or_default().push(full));
    forms
});

pub(super) fn is_given_name(word: &str) -> bool {
    FULL_FORMS.contains_key(word)
}

pub(super) fn are_forms_of_one_name(a: &str, b: &str) -> bool {
    FULL_FORMS.get(a).is_some_and(|a| FULL_FORMS.get(b).is_some_and(|b| a.iter().any(|full| b.contains(full))))
}

pub(super) fn is_of_a_street(word: &str) -> bool {
    first_of_groups(STREETS).any(|(listed, _)| listed == word)
}

pub(super) fn is_of_a_firm(word: &str) -> bool {
    is_among(LEGAL_FORMS, word) || is_among(TRADES, word)
}

/// The usual form of a word in an address or a firm's name, unless it tells nothing.
pub(super) fn usual_form(word: &str, is_firm: bool) -> Option<&str> {
    static USUAL: LazyLock<HashMap<&str, &str>> =
        LazyLock::new(|| first_of_groups(STREETS).chain(first_of_groups(SHORTENED)).collect());
    static IDLE: LazyLock<[HashSet<&str>; 2]> =
        LazyLock::new(|| [FILLERS.split(' ').collect(), LEGAL_FORMS.split(' ').chain(["the", "and", "of"]).collect()]);
    (!IDLE[usize::from(is_firm)].contains(word)).then(|| USUAL.get(word).copied().unwrap_or(word))
}

pub(super) fn is_title(word: &str) -> bool {
    word.len() <= 4 && is_among(TITLES, word)
}

pub(super) fn means_blank(text: &str) -> bool {
    static ALL: LazyLock<HashSet<&str>> = LazyLock::new(|| BLANKS.split(',').collect());
    ALL.contains(text)
}

/// Whether the part of an email address before the `@` is no person's.
pub(super) fn is_nobody(mailbox: &str) -> bool {
    let letters = || mailbox.bytes().filter(u8::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase());
    mailbox.len() <= 12 && ROLES.split(' ').any(|role| letters().eq(role.bytes()))
}
